"""A small support agent. Fixed rules select its next tool; a real agent would call a model."""

import re

ORDER_STATUSES = {7: "open", 8: "shipped"}
TOOLS = {
    "find_order": lambda order: ORDER_STATUSES.get(order, "unknown"),
    "cancel_order": lambda order: "cancelled",
    "hand_over": lambda order: "with a colleague",
}


def select_next_tool(message, results):
    """Return the name of the next tool to call, given the tool `results` so far, or None to stop."""
    if not results:
        return "find_order"
    if "cancel" in message.lower() and results == ["open"]:
        return "cancel_order"
    if "cancel" in message.lower() and results == ["shipped"]:
        return "hand_over"
    return None


def call_api(message):
    """Handle one customer `message`, and return the output and the tool calls."""
    order_match = re.search(r"\d+", message)
    if not order_match:
        return {"output": "Which order do you mean?", "tool_calls": []}
    order = int(order_match[0])
    tool_calls = []
    results = []
    while tool_name := select_next_tool(message, results):
        tool_calls.append({"name": tool_name, "arguments": {"order": order}})
        results.append(TOOLS[tool_name](order))
    return {"output": f"Order {order} is {results[-1]}.", "tool_calls": tool_calls}
