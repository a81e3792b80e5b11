/* A stand-in guest. Linked around the real init with --wrap=mux_new, it relays that init's frames until the
 * host's bytes hold FAULT.<stage>.<name>. (in the repo's path, or in a file).
 * It misbehaves from that stage on:
 *   start     at once
 *   command   after the first output of the run's command
 *   collect   in place of the answer, when the host asks for the changes after that command */
#include <endian.h>
#include <pthread.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/sock.h"
#include "base/text.h"
#include "wire/mux.h"
#include "wire/probe.h"
#include "wire/protocol.h"
#include "wire/records.h"

enum { UNUSED_CHANNEL = 1 << 30 };

static int host, init;
static pthread_mutex_t sending = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static char stage[16], fault[32];
static _Atomic uint32_t files, probe, control, output;
static _Thread_local uint32_t my_files; /* `files` when this thread began to misbehave */
static _Atomic size_t spent[2]; /* of the windows of `files` and `probe` */
static _Atomic bool struck, deaf, takes_over, keeps_output;

static void send_frame(enum frame_type type, uint32_t channel, const void *body, size_t len)
{
	char head[FRAME_HEAD];

	frame_head(head, type, channel, len);
	pthread_mutex_lock(&sending);
	if (fd_write_all(host, head, sizeof(head)) < 0 || fd_write_all(host, body, len) < 0)
		_exit(1);
	pthread_mutex_unlock(&sending);
}

/* Within the window, so that only the content is at fault. */
static void send_data(uint32_t channel, const void *body, size_t len)
{
	_Atomic size_t *used = &spent[channel == probe];

	while (*used + len > MUX_WINDOW)
		usleep(200);
	*used += len;
	send_frame(FRAME_DATA, channel, body, len);
}

static void send_record(enum record_type type, uint64_t size, const char *path)
{
	const uint32_t len = htole32((uint32_t)strlen(path));
	char record[RECORD_HEAD + PATH_MAX] = { (char)type, ENTRY_FILE };

	size = htole64(size);
	memcpy(record + 4, &len, sizeof(len));
	memcpy(record + 16, &size, sizeof(size));
	memcpy(record + RECORD_HEAD, path, strlen(path) + 1);
	while (my_files != files)
		pause(); /* the host has opened another, which a new thread spoils */
	send_data(my_files, record, RECORD_HEAD + strlen(path));
}

#define SEND_TEXT(type, channel, text) send_frame(type, channel, text, sizeof(text))

static const char zeros[MUX_WINDOW + 1];

static void break_frames(void)
{
	char head[FRAME_HEAD];

	if (text_is(fault, "type")) {
		send_frame(FRAME_TYPE_COUNT, 0, "", 0);
	} else if (text_is(fault, "length")) {
		frame_head(head, FRAME_DATA, 1, UINT32_MAX);
		pthread_mutex_lock(&sending);
		fd_write_all(host, head, sizeof(head));
		pthread_mutex_unlock(&sending);
	} else if (text_is(fault, "fields")) {
		send_frame(FRAME_MESSAGE, 0, zeros, sizeof(zeros));
	} else if (text_is(fault, "answers")) {
		while (true)
			send_frame(FRAME_MESSAGE, 0, "", 0);
	} else if (text_is(fault, "channel")) {
		SEND_TEXT(FRAME_OPEN, 1, "op=connect");
	} else if (text_is(fault, "window")) {
		send_frame(FRAME_DATA, files, zeros, sizeof(zeros));
	} else if (text_is(fault, "credit")) {
		send_frame(FRAME_CREDIT, files, "\xff\xff\xff\xff", 4);
	} else if (text_is(fault, "late")) {
		send_frame(FRAME_END, files, "", 0);
		SEND_TEXT(FRAME_DATA, files, "more");
	} else if (text_is(fault, "unread")) {
		char many[FRAME_HEAD * 4096];

		deaf = true;
		for (size_t i = 0; i < sizeof(many); i += FRAME_HEAD)
			frame_head(many + i, FRAME_OPEN, UNUSED_CHANNEL, 0);
		pthread_mutex_lock(&sending);
		while (fd_write_all(host, many, sizeof(many)) == 0)
			;
	} else if (text_is(fault, "exit")) {
		_exit(0);
	} else if (text_is(fault, "deaf")) {
		deaf = true;
	} else if (text_is(fault, "noise")) {
		while (true)
			send_frame(FRAME_DATA, UNUSED_CHANNEL, zeros, 4096);
	}
}

static void spoil_replies(void)
{
	char path[PATH_MAX - 1] = "";

	if (text_is(fault, "status")) {
		send_frame(FRAME_DATA, control, &(struct job_record){ JOB_EXIT, 256, 0 },
			   sizeof(struct job_record));
	} else if (text_is(fault, "half")) {
		send_frame(FRAME_DATA, control, &(struct job_record){ JOB_EXIT, 0, 0 }, 5);
	} else if (text_is(fault, "record")) {
		send_record(0, 0, "");
	} else if (text_is(fault, "escape")) {
		send_record(RECORD_ENTRY, 1, "../escaped");
	} else if (text_is(fault, "verdict")) {
		send_record(RECORD_VERDICT, EIO, "made \033]0;up\a");
	} else if (text_is(fault, "listing")) {
		memset(path, 'x', sizeof(path) - 1);
		while (true)
			send_record(RECORD_ENTRY, 0, path);
	} else if (text_is(fault, "drip")) {
		for (;; usleep(100000))
			send_record(RECORD_BUSY, 0, "");
	}
}

/* Then the real init goes on. */
static void send_nuisance(void)
{
	if (text_is(fault, "report")) {
		send_data(probe, &(struct probe_record){ .type = PROBE_TYPE_COUNT },
			  sizeof(struct probe_record));
	} else if (text_is(fault, "requests")) {
		SEND_TEXT(FRAME_OPEN, UNUSED_CHANNEL, "op=exec\0arg=id");
		SEND_TEXT(FRAME_OPEN, UNUSED_CHANNEL + 2, "op=connect\0host=a.invalid\0port=65536");
		SEND_TEXT(FRAME_OPEN, UNUSED_CHANNEL + 4, "op=connect\0port=80");
		SEND_TEXT(FRAME_OPEN, UNUSED_CHANNEL + 6, "op=connect\0host=\033[2J\n.invalid\0port=80");
		SEND_TEXT(FRAME_DATA, UNUSED_CHANNEL + 6, "GET / HTTP/1.1\r\nHost: a.invalid\r\n\r\n");
	} else if (text_is(fault, "connections")) {
		for (uint32_t i = 0; i < 2 * MUX_CHANNELS_MAX; i++)
			SEND_TEXT(FRAME_OPEN, UNUSED_CHANNEL + 2 * i, "op=connect\0host=a.invalid\0port=80");
	}
	send_frame(FRAME_DATA, output, "done\n", 5);
}

static bool is_nuisance(void)
{
	return text_is(fault, "report") || text_is(fault, "requests") || text_is(fault, "connections");
}

static void *misbehave(void *ctx)
{
	my_files = files;
	if (is_nuisance())
		send_nuisance();
	break_frames();
	spoil_replies();
	return ctx;
}

static void strike(void)
{
	pthread_t thread;

	struck = true;
	keeps_output = text_is(fault, "open");
	takes_over = !keeps_output && !is_nuisance();
	thread_start(&thread, misbehave, NULL);
}

static void note_open(const struct frame *f)
{
	AUTO_STRV struct strv fields = { 0 };
	const char *op;

	fields_unpack(f->body, f->len, &fields);
	op = strv_getenv(&fields, "op");
	if (text_is(op, "files")) {
		files = f->channel;
		spent[0] = 0;
	} else if (text_is(op, "probe")) {
		probe = f->channel;
	} else if (fields_number(&fields, "traced")) {
		control = f->channel;
		output = (uint32_t)fields_number(&fields, "io");
	}
}

static void find_order(const struct frame *f)
{
	const char *at = memmem(f->body, f->len, "FAULT.", strlen("FAULT."));
	AUTO_FREE char *order = at ? xstrndup(at, f->len - (size_t)(at - f->body)) : NULL;

	if (order && sscanf(order, "FAULT.%15[a-z].%31[a-z].", stage, fault) == 2 && text_is(stage, "start"))
		strike();
}

static void from_host(const struct frame *f)
{
	const bool for_files = f->type == FRAME_DATA && f->channel == files && f->len;
	char head[FRAME_HEAD];
	uint32_t credit;

	if (f->type == FRAME_OPEN)
		note_open(f);
	if (f->type == FRAME_CREDIT && (f->channel == files || f->channel == probe)) {
		memcpy(&credit, f->body, sizeof(credit));
		spent[f->channel == probe] -= be32toh(credit);
	}
	if (!*fault)
		find_order(f);
	/* Each time, since the host tries again with a new file service. */
	else if (for_files && control && *f->body == RECORD_CHANGES && text_is(stage, "collect"))
		strike();
	if (takes_over && (for_files || f->type == FRAME_CREDIT))
		return;
	while (deaf)
		pause();
	frame_head(head, f->type, f->channel, f->len);
	fd_write_all(init, head, sizeof(head));
	fd_write_all(init, f->body, f->len);
}

/* A bad reply leaves the rest of the guest sound. */
static bool is_withheld(const struct frame *f)
{
	const bool only_files = text_is(fault, "record") || text_is(fault, "escape") ||
				text_is(fault, "verdict") || text_is(fault, "listing") ||
				text_is(fault, "drip") || text_is(fault, "status") || text_is(fault, "half");

	if (keeps_output)
		return f->type == FRAME_END && f->channel == output;
	return takes_over && (!only_files || f->channel == files);
}

static void from_init(const struct frame *f)
{
	if (struck && is_withheld(f))
		return;
	if (f->type == FRAME_DATA && (f->channel == files || f->channel == probe))
		spent[f->channel == probe] += f->len;
	send_frame(f->type, f->channel, f->body, f->len);
	if (!struck && f->type == FRAME_DATA && f->channel == output && text_is(stage, "command"))
		strike();
}

static void *relay(void *from)
{
	AUTO_BUF struct buf in = { 0 };
	struct frame f;
	ssize_t n;

	while ((n = fd_read_some(*(int *)from, buf_room(&in, MUX_WINDOW), MUX_WINDOW)) > 0) {
		buf_grew(&in, (size_t)n);
		while ((n = frame_parse(in.data, in.len, &f)) > 0) {
			(from == &host ? from_host : from_init)(&f);
			buf_skip(&in, (size_t)n);
		}
	}
	_exit(1);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(mux_new) __real_mux_new, __wrap_mux_new;

struct mux *__wrap_mux_new(int stream, enum mux_side side, const struct mux_events *events, struct err *e)
{
	pthread_t thread;
	int inner;

	host = stream;
	if (sock_pair(&init, &inner) < 0 || thread_start(&thread, relay, &host) < 0 ||
	    thread_start(&thread, relay, &init) < 0)
		_exit(1);
	return __real_mux_new(inner, side, events, e);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
