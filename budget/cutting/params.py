"""The tuning values of the cut. *Room* is the limit less the text that a cut may not take."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class CutParams:
    # How deep a step cuts
    fill_share: float = 0.6
    """A step fills this share of the room, and leaves the rest for later turns."""
    fill_beside_newest_share: float = 0.4
    """A large newest turn raises the target, so that the history keeps this share of the rest."""
    deep_share: float = 0.5
    quota_fill_share: float = 0.6
    shrunk_fill_share: float = 0.97
    """A newest text that is shrunk fills this share of what is free."""
    least_shrunk_share: float = 0.125
    least_shrunk_tokens: int = 48

    # What the next turns need
    small_tokens: int = 1000
    """A result or a call under this size loses its need more slowly, in proportion."""
    output_age_ratio: float = 3
    """What is not about one file or id, such as a log or a search, ages up to this much faster."""
    young_turns: int = 12
    turn_age_ratio: float = 3
    """A reply is needed in full for `young_turns`, and then ages this much slower than a result."""
    large_call_tokens: int = 400
    """A turn whose arguments are this large ages like a result."""
    recent_turns: int = 3

    # Results that stay or return in part
    least_part_tokens: int = 1000
    query_turns: int = 2
    """The part is the lines that best match this many turns."""
    returned_results: int = 2
    """This many of a subject's latest results may return."""
    returned_part_tokens: int = 3000
    return_share: float = 0.5
    owed_share: float = 0.8
    """At one turn, results return up to the first share, or the second if a note refers to them."""

    # Held turns
    held_share: float = 0.3
    held_proposal_share: float = 0.6
    outline_share: float = 0.25
    """A turn is held only if its reply takes at most a share of the room: the second if it is a
    proposal that the user decided on, and the third if it is one that nobody did."""
    decisions_trigger_share: float = 0.35
    decisions_target_share: float = 0.25
    """These bound the decisions' turns, apart from the largest."""
    agreed_turns: int = 3
    brief_question_tokens: int = 16
    brief_reply_tokens: int = 64

    # The user's text
    user_text_share: float = 0.5
    """Once the user's text must be cut, it is cut to this share of the room."""
    recent_replies_share: float = 0.25
    growth_share: float = 0.1
    """Once it has been cut, it leaves these two shares to recent replies and to later turns."""
    oversize_share: float = 0.65
    """A text that takes more goes first, and a task is no longer pinned at a newer question."""
    large_task_share: float = 0.25
    brief_paces: tuple[tuple[int, float], ...] = ((16, 1 / 16), (32, 1 / 4))
    """A message of up to so many tokens ages at this pace."""
    question_share: float = 0.9
    """A question that takes more will be shrunk or refused."""
    hopeless_ratio: float = 1.2
    """A small output limit lets a prompt pass its budget by less than this."""

    # Records and recall
    record_share: float = 0.2
    record_quota_share: float = 0.1
    max_record_tokens: int = 3000
    note_share: float = 1 / 3
    """Notes get at most this share of the tokens that were cut."""
    recall_share: float = 0.2
    max_recall_tokens: int = 2048
    least_recall_tokens: int = 64
    old_recall_cost: float = 1.5
    """An old recall block brings the next step nearer, which costs this much for each token."""

    # Quotas, the trigger and summaries
    max_steps: int = 5
    step_window_turns: int = 12
    """These optional limits cause at most `max_steps` in this many turns."""
    cooldown_turns: int = 4
    """After a step that could not reach its limit, the next waits this many turns."""
    exempt_turns: int = 3
    few_tools: int = 3
    small_result_tokens: int = 500
    whole_results: int = 2
    quota_records_share: float = 0.4
    """Records may take this share of the results' quota before their turns are folded."""
    summary_near_share: float = 0.8

    # Passages
    read_passages_share: float = 0.3
    """The latest retrieval keeps two passages, unless it has been read and takes this share."""
    passage_share: float = 0.125
    """The history leaves this share free for per-request passages, if retrieval is cut first."""
    passage_fallback_shares: tuple[float, ...] = (0, 0.3, 0.6, 0.9)
    """Larger shares are tried in turn. They are few, so that later turns pick the same one."""

    # `on_overflow: tiers`
    tier_turns: int = 5
    tier_recent_share: float = 0.25
    tier_newest_share: float = 0.3


PARAMS = CutParams()
