"""Counting turns a chat request into the token ids that vLLM will see."""

from budget.counting.tokenizer import ChatTokenizer

__all__ = ["ChatTokenizer"]
