"""This package implements check, explain and replay, which need no running gateway."""
