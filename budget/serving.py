"""The gateway gets from here everything that it uses of `budget` beyond the public names.

The interface is internal: only `budget.__all__` is kept stable from release to release.
"""

# Every import is an export.
# ruff: noqa: F401
# mypy: implicit-reexport

from budget.chat.read import ERROR_KEY, ORIGIN_KEY
from budget.config import BudgetConfig, Mode
from budget.counting import ChatTokenizer
from budget.counting.checkpoints import Interrupted, checkpoint, on_checkpoint
from budget.counting.estimate import CALIBRATION_TEXTS, TokenEstimator
from budget.counting.media import placeholder_ids
from budget.counting.messages import BILLING_HEADER, MAX_ITEMS
from budget.counting.probes import PROBE_REQUESTS
from budget.counting.shapes import Json, must_be, optional, required, under_path
from budget.counting.text_only import without_media
from budget.counting.threads import RenewedThreads
from budget.counting.tokenizer import HARMONY_TOKEN
from budget.counting.variables import check_template_kwargs
from budget.errors import HubError, TemplateError
from budget.fit import Fitter
from budget.history import Digests, HashedMessage, block_digests, hashed, message_digests
from budget.memo import Memo
from budget.messages import (
    Message,
    PendingCalls,
    function_of,
    system_message_count,
    text_field,
    text_of,
    tool_name,
)
from budget.pools import POOL_MARK
from budget.prompt import ChatRequest, Prompt, TokenCounter
from budget.rewrites.search import ALWAYS_SEARCHED_TOKENS
from budget.rewrites.tools import MANY_TOOLS
from budget.summaries.store import EMPTY_ENTRY, SummaryJob, SummaryStore, is_constraints_key
