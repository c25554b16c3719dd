"""Orders the turns of each conversation, and records its history."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from goldgate.core.plan import SuitePlan
from goldgate.core.records import Case, Failure, FailureKind, Trial, Turn
from goldgate.core.values import parse_json_or_text

type ConversationKey = tuple[str, int]
"""A conversation's name and a repeat."""


class PlannedTrial(Struct, frozen=True):
    """One repeat of one case, before a variant runs it."""

    case_index: int
    case: Case
    repeat: int


def get_conversation_key(plan: SuitePlan, planned: PlannedTrial) -> ConversationKey:
    """Return the key shared by the turns that must run in order."""
    name = "" if plan.is_sequential else planned.case.conversation or ""
    return name, planned.repeat


@dataclass(slots=True)
class Conversation:
    """The state of one conversation for one variant and repeat."""

    remaining_turns: int
    history: tuple[Turn, ...] = ()
    stored_outputs: dict[str, Any] = field(default_factory=dict)
    """Outputs by their `storeOutputAs` name. A case with no output stores its `Failure`."""
    failure: Failure | None = None
    """The error for later turns, set by the first turn with no output."""

    def record_trial(self, trial: Trial) -> None:
        request = trial.request
        output = trial.output
        store_as = request.case.steps and request.case.steps.store_as
        if trial.error or output is None:
            # Resuming retries a turn that never reached its server, and the turns after it.
            kind: FailureKind = "unreachable" if trial.error and trial.error.kind == "unreachable" else "error"
            failure = Failure(kind, f"not sent, because the earlier case {request.case.id} has no output")
            self.failure = self.failure or failure
            if store_as:
                self.stored_outputs[store_as] = failure
            return
        prompt: Any = request.prompt
        if prompt.lstrip().startswith(("[", "{")):
            prompt = parse_json_or_text(prompt)
        raw_output = output.value if output.raw is None else output.raw
        self.history += (Turn(prompt, _get_turn_input(prompt), raw_output, output.metadata),)
        if store_as:
            self.stored_outputs[store_as] = output.value


def _get_turn_input(prompt: Any) -> Any:
    """Return the content of the last message if `prompt` is a list of messages, and otherwise `prompt`."""
    if not isinstance(prompt, list) or not prompt:
        return prompt
    last_message = prompt[-1]
    return last_message.get("content") or last_message if isinstance(last_message, dict) else last_message


class ConversationScheduler:
    """The conversations of one variant. A turn of a claimed conversation is queued for the worker that claimed it."""

    def __init__(self, plan: SuitePlan) -> None:
        self._plan = plan
        self._active: dict[ConversationKey, Conversation] = {}
        self._queues: dict[ConversationKey, deque[PlannedTrial]] = {}
        self._shared_outputs_by_repeat: dict[int, dict[str, Any]] = {}

    def claim_turn(self, turn: PlannedTrial) -> bool:
        """Return True if the caller may run `turn` now. Otherwise queue it and return False."""
        key = get_conversation_key(self._plan, turn)
        if key in self._queues:
            self._queues[key].append(turn)
            return False
        self._queues[key] = deque()
        return True

    def get_conversation(self, turn: PlannedTrial) -> Conversation:
        name = turn.case.conversation or ""
        key = name, turn.repeat
        if key not in self._active:
            outputs = self._shared_outputs_by_repeat.setdefault(turn.repeat, {}) if self._plan.is_sequential else {}
            self._active[key] = Conversation(self._plan.turn_counts[name], stored_outputs=outputs)
        return self._active[key]

    def finish_turn(self, turn: PlannedTrial) -> PlannedTrial | None:
        """Return the next queued turn after `turn`. If there is none, release the caller's claim."""
        conversation = self.get_conversation(turn)
        conversation.remaining_turns -= 1
        if not conversation.remaining_turns:
            del self._active[turn.case.conversation or "", turn.repeat]
        key = get_conversation_key(self._plan, turn)
        if queue := self._queues[key]:
            return queue.popleft()
        del self._queues[key]
        return None
