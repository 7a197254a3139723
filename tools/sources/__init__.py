"""Tools that are defined elsewhere: on an MCP server, or in an OpenAPI document."""
