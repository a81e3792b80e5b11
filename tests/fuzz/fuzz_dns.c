/* A query from any program in the sandbox. An address in the answer must lead back to a name. */
#include <stdlib.h>
#include <string.h>

#include "guest/dns.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t answer[DNS_PACKET_MAX];
	const size_t len = dns_answer(data, size, answer);
	uint32_t address = 0;

	if (!len)
		return 0;
	if (len < 12 || len > sizeof(answer) || memcmp(answer, data, 2) != 0 || !(answer[2] & 0x80))
		abort();
	if (!answer[7])
		return 0;
	for (size_t i = len - 4; i < len; i++)
		address = address << 8 | answer[i];
	if (address != 0x7f000001 && (!dns_name(address) || strlen(dns_name(address)) > 253))
		abort();
	return 0;
}
