"""Links that open a view in Looker Studio."""

from urllib.parse import urlencode

from goldgate.gcp.bigquery.schema import Dataset


def build_report_link(dataset: Dataset, view_name: str) -> str:
    """Return a Linking API URL that creates a report on the view."""
    parameters = {
        "ds.connector": "bigQuery",
        "ds.type": "TABLE",
        "ds.projectId": dataset.project,
        "ds.datasetId": dataset.name,
        "ds.tableId": view_name,
        "r.reportName": f"Goldgate {view_name.replace('_', ' ')}",
    }
    return f"https://lookerstudio.google.com/reporting/create?{urlencode(parameters)}"
