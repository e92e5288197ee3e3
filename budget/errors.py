"""Counting and fitting raise these errors. No error message holds prompt text."""


class BudgetError(Exception):
    """Every error of counting or fitting is a budget error."""


class TokenizerError(BudgetError):
    """A model's tokenizer or chat template cannot be loaded."""


class HubError(TokenizerError):
    """The model hub does not answer, and the tokenizer has not been downloaded before."""


class InvalidRequestError(BudgetError):
    """The request is malformed. `param` is the path of the field at fault."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class TemplateError(InvalidRequestError):
    """The request is well formed, but the model's chat template fails on it."""


class ContextOverflowError(BudgetError):
    """The request cannot fit. `prompt_tokens` is what is left after every allowed cut."""

    def __init__(self, original_tokens: int, prompt_tokens: int, budget: int, window: int) -> None:
        # Clients recognise an overflow by the wording of the first sentence.
        left = f", {prompt_tokens} after cuts" if prompt_tokens != original_tokens else ""
        super().__init__(
            f"This model's maximum context length is {window} tokens. However, your messages "
            f"resulted in {original_tokens} tokens{left}, and the prompt budget is {budget}. "
            "Please reduce the length of the messages. If the last message is the long one, send a "
            "shorter one next: the conversation can go on."
        )
        self.original_tokens = original_tokens
        self.prompt_tokens = prompt_tokens
        self.budget = budget
        self.window = window


class QuestionForUser(ContextOverflowError):
    """The request would fit without some of the user's earlier messages.

    `text` asks which may go. Shown as the assistant's reply, it and the user's answer come back in
    the next request, and are acted on there. It quotes the user, so it belongs in no log.
    """

    def __init__(self, text: str, overflow: ContextOverflowError) -> None:
        super().__init__(
            overflow.original_tokens, overflow.prompt_tokens, overflow.budget, overflow.window
        )
        self.text = text
