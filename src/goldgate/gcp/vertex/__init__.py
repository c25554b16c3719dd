"""The Gen AI evaluation service of Vertex AI: scorers and datasets."""
