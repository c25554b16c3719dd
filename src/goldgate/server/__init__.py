"""The server behind `goldgate serve`: the dashboard, the OTLP receiver and background jobs."""
