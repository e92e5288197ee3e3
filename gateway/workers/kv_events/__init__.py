"""Follows the KV events that workers publish, so that routing knows what each has cached."""
