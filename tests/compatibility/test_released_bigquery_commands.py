"""The `bigquery` commands send a released outbox, and print the released JSON."""

from tests.support.bigquery_emulator import emulator  # noqa: F401
from tests.support.released import replay_command, restore_project


def test_bigquery_commands_send_the_outbox_and_print_the_released_json(tmp_path, emulator):  # noqa: F811
    restore_project(tmp_path)
    for name in ("init", "push", "runs", "goldens-push", "goldens-pull", "traces-push"):
        replay_command(f"bigquery-{name}", tmp_path, ["load_id"], env={"GOLDGATE_BIGQUERY_ENDPOINT": emulator})
