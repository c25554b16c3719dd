"""Contracts with the private APIs of Google's libraries. A failure means that a new release has changed one."""

import io

import pytest

from goldgate.gcp.bigquery.client import UPLOAD_CHUNK_BYTES, limit_upload_chunk_size
from goldgate.gcp.vertex.catalog import list_managed_metrics, load_prompt_templates
from tests.support.project import MockResponse, make_error_response


def test_bigquery_client_uploads_in_chunks_of_the_configured_size(server):
    from google.api_core.exceptions import BadRequest
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    server.script = [MockResponse({}, 200, {"location": f"{server.url}/upload"}), make_error_response(400)]
    limit_upload_chunk_size()
    client = bigquery.Client("test-project", AnonymousCredentials(), client_options={"api_endpoint": server.url})
    with client, pytest.raises(BadRequest):
        client.load_table_from_file(io.BytesIO(bytes(UPLOAD_CHUNK_BYTES + 1)), "test-project.evals.results")
    assert len(server.requests[1].body) == UPLOAD_CHUNK_BYTES


@pytest.mark.slow
def test_vertex_prompt_templates_equal_those_of_the_public_api():
    from vertexai.evaluation import MetricPromptTemplateExamples

    names = MetricPromptTemplateExamples.list_example_metric_names()
    assert load_prompt_templates() == {name: MetricPromptTemplateExamples.get_prompt_template(name) for name in names}


def test_vertex_sdk_lists_the_managed_metrics_with_versions():
    metrics = list_managed_metrics()
    assert {"general_quality_v1", "grounding_v1", "final_response_match_v2", "tool_use_quality_v1"} <= set(metrics)
    assert all(metric.rpartition("_v")[2].isdecimal() for metric in metrics)
