"""Google Cloud integrations. Google's client libraries are imported lazily, by the code that calls them."""
