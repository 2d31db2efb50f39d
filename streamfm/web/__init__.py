"""The HTTP code that the scorer and the dashboard share.

Start at `service`: the token, health checks and metrics. `endpoint` is a fast route, and `server` listens.
"""
