/* Sends every outgoing TCP connection to one local port, by netlink, since the image may have no tools for
 * it:
 *
 *   ip address add 198.18.0.1/32 dev lo
 *   ip route add default dev lo src 198.18.0.1
 *   nft add rule ip wks out meta l4proto tcp ip saddr 198.18.0.1 ip daddr != 198.18.0.1 redirect to :PORT
 *
 * Only what takes the default route has that source. Root can remove all this, and then has no network. */
#include <arpa/inet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "guest/dns.h"
#include "guest/guest.h"

enum {
	LOOPBACK_INDEX = 1,
	CREATE = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK,
	SOURCE_OFFSET = 12,
	DEST_OFFSET = 16
};

static void add_padded(struct buf *b, const void *data, size_t len)
{
	buf_add(b, data, len);
	buf_add(b, "\0\0\0", (4 - len % 4) % 4);
}

static size_t begin_message(struct buf *b, unsigned type, unsigned flags, const void *body, size_t len)
{
	const struct nlmsghdr head = { .nlmsg_type = (uint16_t)type, .nlmsg_flags = (uint16_t)flags };
	const size_t start = b->len;

	buf_add(b, &head, sizeof(head));
	add_padded(b, body, len);
	return start;
}

static void end_message(struct buf *b, size_t start)
{
	const uint32_t len = (uint32_t)(b->len - start);

	memcpy(b->data + start, &len, sizeof(len));
}

static void attribute(struct buf *b, unsigned type, const void *data, size_t len)
{
	const struct nlattr head = { .nla_len = (uint16_t)(sizeof(head) + len), .nla_type = (uint16_t)type };

	buf_add(b, &head, sizeof(head));
	add_padded(b, data, len);
}

static void number(struct buf *b, unsigned type, uint32_t value)
{
	value = htonl(value);
	attribute(b, type, &value, sizeof(value));
}

static void word(struct buf *b, unsigned type, const char *text)
{
	attribute(b, type, text, strlen(text) + 1);
}

/* Moves `inner` into b as a nested attribute. */
static void nest(struct buf *b, unsigned type, struct buf *inner)
{
	attribute(b, type | NLA_F_NESTED, inner->data, inner->len);
	buf_free(inner);
}

/* Sends the messages, and reads `answers` acknowledgements. */
static int transact(int protocol, const struct buf *messages, int answers)
{
	AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);

	if (fd < 0 || send(fd, messages->data, messages->len, 0) < 0)
		return -errno;
	while (answers--) {
		struct {
			struct nlmsghdr head;
			struct nlmsgerr body;
		} answer;

		if (recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
			return -errno;
		if (answer.head.nlmsg_type == NLMSG_ERROR && answer.body.error)
			return answer.body.error;
	}
	return 0;
}

static int add_route(void)
{
	const struct ifaddrmsg address = { .ifa_family = AF_INET,
					   .ifa_prefixlen = 32,
					   .ifa_index = LOOPBACK_INDEX };
	const struct rtmsg route = {
		.rtm_family = AF_INET,
		.rtm_table = RT_TABLE_MAIN,
		.rtm_protocol = RTPROT_BOOT,
		.rtm_scope = RT_SCOPE_LINK,
		.rtm_type = RTN_UNICAST,
	};
	AUTO_BUF struct buf b = { 0 };
	size_t start = begin_message(&b, RTM_NEWADDR, CREATE, &address, sizeof(address));

	number(&b, IFA_LOCAL, GUEST_ADDRESS);
	end_message(&b, start);
	start = begin_message(&b, RTM_NEWROUTE, CREATE, &route, sizeof(route));
	attribute(&b, RTA_OIF, &(uint32_t){ LOOPBACK_INDEX }, sizeof(uint32_t));
	number(&b, RTA_PREFSRC, GUEST_ADDRESS);
	end_message(&b, start);
	return transact(NETLINK_ROUTE, &b, 2);
}

static void expression(struct buf *list, const char *name, struct buf *data)
{
	struct buf item = { 0 };

	word(&item, NFTA_EXPR_NAME, name);
	nest(&item, NFTA_EXPR_DATA, data);
	nest(list, NFTA_LIST_ELEM, &item);
}

static void constant(struct buf *b, unsigned type, const void *data, size_t len)
{
	struct buf value = { 0 };

	attribute(&value, NFTA_DATA_VALUE, data, len);
	nest(b, type, &value);
}

static void compare(struct buf *list, enum nft_cmp_ops op, const void *with, size_t len)
{
	struct buf data = { 0 };

	number(&data, NFTA_CMP_SREG, NFT_REG_1);
	number(&data, NFTA_CMP_OP, op);
	constant(&data, NFTA_CMP_DATA, with, len);
	expression(list, "cmp", &data);
}

static void compare_address(struct buf *list, uint32_t offset, enum nft_cmp_ops op)
{
	const uint32_t ours = htonl(GUEST_ADDRESS);
	struct buf data = { 0 };

	number(&data, NFTA_PAYLOAD_DREG, NFT_REG_1);
	number(&data, NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
	number(&data, NFTA_PAYLOAD_OFFSET, offset);
	number(&data, NFTA_PAYLOAD_LEN, sizeof(ours));
	expression(list, "payload", &data);
	compare(list, op, &ours, sizeof(ours));
}

static void write_rule(struct buf *list, uint16_t port)
{
	struct buf data = { 0 };

	number(&data, NFTA_META_KEY, NFT_META_L4PROTO);
	number(&data, NFTA_META_DREG, NFT_REG_1);
	expression(list, "meta", &data);
	compare(list, NFT_CMP_EQ, &(uint8_t){ IPPROTO_TCP }, 1);
	compare_address(list, SOURCE_OFFSET, NFT_CMP_EQ);
	compare_address(list, DEST_OFFSET, NFT_CMP_NEQ);
	number(&data, NFTA_IMMEDIATE_DREG, NFT_REG_1);
	constant(&data, NFTA_IMMEDIATE_DATA, &(uint16_t){ htons(port) }, sizeof(port));
	expression(list, "immediate", &data);
	number(&data, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
	expression(list, "redir", &data);
}

static size_t begin_change(struct buf *b, enum nf_tables_msg_types type)
{
	const struct nfgenmsg family = { .nfgen_family = NFPROTO_IPV4 };

	return begin_message(b, NFNL_SUBSYS_NFTABLES << 8 | type, CREATE, &family, sizeof(family));
}

static int add_rule(uint16_t port)
{
	const struct nfgenmsg batch = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };
	AUTO_BUF struct buf b = { 0 };
	struct buf inner = { 0 };
	size_t start;

	end_message(&b, begin_message(&b, NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST, &batch, sizeof(batch)));
	start = begin_change(&b, NFT_MSG_NEWTABLE);
	word(&b, NFTA_TABLE_NAME, "wks");
	end_message(&b, start);

	start = begin_change(&b, NFT_MSG_NEWCHAIN);
	word(&b, NFTA_CHAIN_TABLE, "wks");
	word(&b, NFTA_CHAIN_NAME, "out");
	word(&b, NFTA_CHAIN_TYPE, "nat");
	number(&inner, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
	number(&inner, NFTA_HOOK_PRIORITY, 0);
	nest(&b, NFTA_CHAIN_HOOK, &inner);
	end_message(&b, start);

	start = begin_change(&b, NFT_MSG_NEWRULE);
	word(&b, NFTA_RULE_TABLE, "wks");
	word(&b, NFTA_RULE_CHAIN, "out");
	write_rule(&inner, port);
	nest(&b, NFTA_RULE_EXPRESSIONS, &inner);
	end_message(&b, start);
	end_message(&b, begin_message(&b, NFNL_MSG_BATCH_END, NLM_F_REQUEST, &batch, sizeof(batch)));
	return transact(NETLINK_NETFILTER, &b, 3);
}

int redirect_install(uint16_t port, struct err *e)
{
	int r = add_rule(port);

	if (r < 0)
		return err_set(e, r,
			       "add an nftables redirect, which takes the kernel modules nft_chain_nat and "
			       "nft_redir");
	r = add_route();
	return r < 0 ? err_set(e, r, "add the default route") : 0;
}
