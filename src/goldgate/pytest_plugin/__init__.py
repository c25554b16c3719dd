"""The pytest plugin. Every pytest session imports this module, so the rest is imported only to collect suites."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("goldgate", "Goldgate suites").addoption
    add_option("--goldgate", action="store_true", help="Also collect the suites in directories.")
    # The values are parsed with the options of `goldgate.run`, after earlier reports are invalidated.
    add_option("--goldgate-max-cost", metavar="DOLLARS", help="Stop the run at this cost.")
    add_option("--goldgate-concurrency", metavar="N", help="Maximum concurrent calls.")
    add_option("--goldgate-repeat", metavar="N", help="Run each case N times.")
    add_option("--goldgate-no-cache", action="store_true", help="Disable the model response cache.")
    add_option("--goldgate-tag", action="append", default=[], metavar="TAG", help="Tag the run. Repeatable.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "goldgate: a case of a Goldgate suite")
    paths = (argument.partition("::")[0].lower() for argument in config.args)
    if config.getoption("goldgate") or any(path.endswith((".yaml", ".yml", ".json")) for path in paths):
        from goldgate.pytest_plugin.collection import SuitePlugin

        config.pluginmanager.register(SuitePlugin(config), "goldgate-suites")
