"""Plugs into agents: their hook settings, and the MCP server."""
