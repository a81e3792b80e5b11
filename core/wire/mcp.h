/* mcp.h: the init as the keeper of a sandbox's MCP servers, and as the bridge to them (guest/mcp.c). */
#pragma once

#define MCP_FOLDER "/run/wks-mcp"
#define MCP_BRIDGE MCP_FOLDER "/bridge"

/* Its first argument. Each starts with the last. */
#define MCP_INSTALL "--mcp-install" /* as root: copies the init to MCP_BRIDGE */
#define MCP_START "--mcp-start" /* NAME PORT COMMAND...; the port of a stdio server is 0 */
#define MCP_CONNECT "--mcp" /* NAME: joins stdin and stdout to that server */

enum { MCP_START_MS = 30000 };
