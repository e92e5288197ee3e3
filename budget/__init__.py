"""The budget library counts chat requests exactly and fits them to a token budget.

Only these names are public. To read the code, start at `Fitter.fit` in `fit.py`.
"""

from budget.errors import (
    BudgetError,
    ContextOverflowError,
    InvalidRequestError,
    QuestionForUser,
    TokenizerError,
)
from budget.fitted import Cut, Fitted
from budget.manager import TokenBudgetManager
from budget.pools import Pool, PoolUse

__all__ = [
    "BudgetError",
    "ContextOverflowError",
    "Cut",
    "Fitted",
    "InvalidRequestError",
    "Pool",
    "PoolUse",
    "QuestionForUser",
    "TokenBudgetManager",
    "TokenizerError",
]
