"""Determines the order constraints between cases: conversations, and outputs stored for later cases."""

from collections.abc import Collection

from msgspec.structs import replace

from goldgate.core.hashing import compute_hash
from goldgate.core.records import Case
from goldgate.core.values import iter_strings, to_text
from goldgate.runtime.scripts.context import HISTORY


class CaseOrdering:
    """Assigns cases to conversations.

    Each `conversationId` is one conversation. Cases without an id that need an order form the conversation "".
    """

    def __init__(self, used_variables: Collection[str]) -> None:
        """`used_variables` are the case variables that the prompts and providers read."""
        self._used_variables = used_variables
        self._is_order_required = HISTORY in used_variables
        self._conversations_by_output: dict[str, set[str]] = {}
        self._latest_hashes: dict[str, str] = {}
        self.stored_output_names: frozenset[str] = frozenset()
        """The `storeOutputAs` names of the cases so far."""
        self.is_sequential = False
        """Whether a case reads an output that another conversation stored."""

    def assign_conversation(self, case: Case) -> Case:
        """Return `case` with its `conversation` set. Call it for each case, in suite order."""
        steps = case.steps
        conversation_id = case.metadata.get("conversationId")
        if conversation_id is None and steps is None and not self._is_order_required and case.conversation is None:
            return case
        conversation = case.conversation or (None if conversation_id in (None, "") else to_text(conversation_id))
        if steps and steps.store_as and conversation is None:
            self._is_order_required = True
        if self._reads_other_conversation(case, conversation or ""):
            self.is_sequential = True
            conversation = conversation or ""
        if conversation is None and (self._is_order_required or (steps and steps.serial)):
            conversation = ""
        if steps and steps.store_as:
            self._conversations_by_output.setdefault(steps.store_as, set()).add(conversation or "")
            self.stored_output_names |= {steps.store_as}
        return replace(case, conversation=conversation)

    def chain_hash(self, conversation: str, input_hash: str) -> str:
        """Return `input_hash` combined with the hashes of the earlier turns of `conversation`."""
        self._latest_hashes[conversation] = compute_hash(self._latest_hashes.get(conversation), input_hash)
        return self._latest_hashes[conversation]

    def _reads_other_conversation(self, case: Case, conversation: str) -> bool:
        names = [name for name, owners in self._conversations_by_output.items() if conversation not in owners]
        if not names:
            return False
        texts = list(iter_strings([case.vars, [check.value for check in case.checks]]))
        return any(
            name in self._used_variables or any(name in text and "{" in text for text in texts) for name in names
        )
