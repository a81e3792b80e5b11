/* dns.h: the guest answers every look-up itself, with a stand-in address that leads back to the name. So DNS
 * carries nothing out, and the host learns names, not addresses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* 198.18.0.0/15 is set aside for tests of network devices, and is never routed. Addresses are in host order.
 */
#define GUEST_ADDRESS 0xc6120001U
enum { DNS_PACKET_MAX = 512, STAND_INS = 65536 };

/* Writes the answer to a query, and returns its length, or 0 if the query deserves none. */
size_t dns_answer(const uint8_t *query, size_t len, uint8_t answer[DNS_PACKET_MAX]);
/* The name behind a stand-in address, or NULL. After STAND_INS names, the oldest addresses are used again. */
const char *dns_name(uint32_t address);
