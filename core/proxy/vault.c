#include "proxy/vault.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "proxy/dotenv.h"
#include "proxy/encoding.h"
#include "proxy/needles.h"
#include "proxy/secret_value.h"

enum {
	SECRETS_MAX = 64,
	VERSIONS_MAX = 32, /* of one secret's value, that are still masked */
	SWAPPED_MAX = 1 << 17, /* a header's value, with the secrets in it */
	/* The least time between two reads of a source, after one that gave a new value and after any other.
	 */
	REST_MS = 1000,
	REST_IN_VAIN_MS = 5000,
	EXPIRY_MARGIN = 5, /* seconds */
	KEYS_NAMED = 12,
};

struct entry {
	struct secret secret;
	char *path; /* NULL if it is not stored */
	char *placeholder;
	/* The rest changes, under the vault's lock. */
	struct stat stored; /* the file, when it was last seen to hold this secret */
	struct strv values; /* the last is the present one */
	int64_t expiry, rest_until;
	bool suspect, failed;
};

struct vault {
	struct entry *entries;
	size_t count;
	struct strv env;
	char *cwd;
	pthread_mutex_t lock, refreshing;
	struct needles *needles;
	atomic_uint version; /* of the values, and so of needles */
};

struct mask {
	struct vault *vault;
	struct needles *needles;
	unsigned version;
	struct held_back held;
	bool holds_nothing;
};

static const char *present_value(const struct entry *entry)
{
	return entry->values.v[entry->values.n - 1];
}

static char *read_value(const struct vault *v, const struct secret *s, struct err *e)
{
	return secret_read(s, &(struct secret_caller){ &v->env, v->cwd, SECRET_COMMAND_MS }, e);
}

static void take_value(struct entry *entry, char *value)
{
	struct strv *values = &entry->values;

	if (values->n == VERSIONS_MAX) {
		secret_forget(values->v[0]);
		memmove((void *)values->v, (void *)(values->v + 1), values->n-- * sizeof(*values->v));
	}
	strv_own(values, value);
	entry->expiry = secret_expiry(value);
}

static void publish_values(struct vault *v)
{
	struct strv forms = { 0 };

	for (size_t i = 0; i < v->count; i++)
		for (size_t k = 0; k < v->entries[i].values.n; k++)
			encode_forms(&forms, v->entries[i].values.v[k]);
	needles_drop(v->needles);
	v->needles = needles_new(&forms);
	v->version++;
}

static struct entry *find_entry(const struct vault *v, const char *name)
{
	for (size_t i = 0; i < v->count; i++)
		if (text_is(v->entries[i].secret.name, name))
			return &v->entries[i];
	return NULL;
}

static int add_entry(struct vault *v, const char *name, struct err *e)
{
	struct entry *entry;
	char *value;

	if (v->count == SECRETS_MAX)
		return err_msg(e, -E2BIG, "a run can have at most %d secrets", SECRETS_MAX);
	entry = &v->entries[v->count++];
	if (secret_load(name, &entry->secret, e) < 0 || !(value = read_value(v, &entry->secret, e)))
		return e->code;
	entry->path = secret_path(name);
	entry->placeholder = secret_placeholder(name, value);
	take_value(entry, value);
	return 0;
}

struct vault *vault_new(const struct strv *names, const struct strv *env, const char *cwd, struct err *e)
{
	struct vault *v = xalloc(sizeof(*v));

	pthread_mutex_init(&v->lock, NULL);
	pthread_mutex_init(&v->refreshing, NULL);
	v->entries = xalloc((names->n + 1) * sizeof(*v->entries));
	v->cwd = cwd ? xstrdup(cwd) : NULL;
	if (env)
		strv_add_all(&v->env, strv_items(env));
	for (size_t i = 0; i < names->n; i++)
		if (!find_entry(v, names->v[i]) && add_entry(v, names->v[i], e) < 0) {
			vault_free(v);
			return NULL;
		}
	if (v->count)
		publish_values(v);
	return v;
}

int vault_add(struct vault *v, const struct secret *s, const struct strv *env, struct err *e)
{
	char *value = secret_read(s, &(struct secret_caller){ env, v->cwd, SECRET_COMMAND_MS }, e);
	struct entry *entry;

	if (!value)
		return e->code;
	v->entries = xresize(v->entries, v->count + 1, sizeof(*v->entries));
	entry = &v->entries[v->count++];
	*entry = (struct entry){
		.secret = { .name = xstrdup(s->name), .source = s->source, .from = xstrdup(s->from) },
		.placeholder = secret_placeholder(s->name, value),
	};
	entry->secret.in_clear = s->in_clear;
	entry->secret.member = s->member ? xstrdup(s->member) : NULL;
	strv_add_all(&entry->secret.hosts, strv_items(&s->hosts));
	take_value(entry, value);
	publish_values(v);
	return 0;
}

void vault_free(struct vault *v)
{
	if (!v)
		return;
	for (struct entry *entry = v->entries; entry < v->entries + v->count; entry++) {
		for (size_t i = 0; i < entry->values.n; i++)
			secret_forget(TAKE(entry->values.v[i]));
		strv_free(&entry->values);
		secret_free(&entry->secret);
		free(entry->path);
		free(entry->placeholder);
	}
	needles_drop(v->needles);
	pthread_mutex_destroy(&v->lock);
	pthread_mutex_destroy(&v->refreshing);
	strv_free(&v->env);
	free(v->entries);
	free(v->cwd);
	free(v);
}

void vault_guest_env(const struct vault *v, struct strv *env)
{
	for (size_t i = 0; i < v->count; i++)
		strv_setenv(env, v->entries[i].secret.name, v->entries[i].placeholder);
}

void vault_hosts(const struct vault *v, struct strv *rules)
{
	for (size_t i = 0; i < v->count; i++) {
		const struct strv *hosts = &v->entries[i].secret.hosts;

		for (size_t k = 0; k < hosts->n; k++)
			if (!strv_has(rules, hosts->v[k]))
				strv_add(rules, hosts->v[k]);
	}
}

bool vault_occurs_in(struct vault *v, const struct buf *text, size_t least)
{
	bool found = false;

	pthread_mutex_lock(&v->lock);
	for (size_t i = 0; !found && i < v->count; i++) {
		const char *value = present_value(&v->entries[i]);

		found = strlen(value) >= least && memmem(buf_str(text), text->len, value, strlen(value));
	}
	pthread_mutex_unlock(&v->lock);
	return found;
}

bool vault_binds(const struct vault *v, const char *host, uint16_t port)
{
	for (size_t i = 0; i < v->count; i++)
		if (secret_binds(&v->entries[i].secret, host, port))
			return true;
	return false;
}

bool vault_goes_in_clear(const struct vault *v, const char *host, uint16_t port)
{
	for (size_t i = 0; i < v->count; i++)
		if (secret_binds(&v->entries[i].secret, host, port) && !v->entries[i].secret.in_clear)
			return false;
	return true;
}

/* No command is run for a secret that the run did not ask for. */
static struct dotenv_secret describe_secret(struct vault *v, const char *name)
{
	const struct entry *entry = find_entry(v, name);
	struct dotenv_secret out = { .name = xstrdup(name) };
	AUTO_SECRET struct secret stored = { 0 };
	struct err ignored;

	if (entry) {
		pthread_mutex_lock(&v->lock);
		out.value = xstrdup(present_value(entry));
		pthread_mutex_unlock(&v->lock);
		out.placeholder = entry->placeholder;
	} else if (secret_load(name, &stored, &ignored) == 0 && stored.source != SECRET_FROM_COMMAND) {
		out.value = read_value(v, &stored, &ignored);
	}
	return out;
}

static void warn_of_keys(const char *path, const struct strv *keys, const struct progress *progress)
{
	AUTO_BUF struct buf note = { 0 };

	text_clean(&note, path, strlen(path), TEXT_ONE_LINE);
	buf_puts(&note, " goes into the sandbox with the real value of");
	for (size_t i = 0; i < min_size(keys->n, KEYS_NAMED); i++)
		buf_printf(&note, "%s %s", i ? "," : "", keys->v[i]);
	if (keys->n > KEYS_NAMED)
		buf_printf(&note, " and %zu more", keys->n - KEYS_NAMED);
	buf_puts(&note, "; 'wks secret add' keeps a value outside");
	progress_note(progress, note.data);
}

void vault_clean_dotenv(struct vault *v, const char *path, struct buf *text, const struct progress *progress)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_STRV struct strv others = { 0 };
	AUTO_FREE struct dotenv_secret *secrets = NULL;
	struct err e;

	for (size_t i = 0; i < v->count; i++)
		strv_add(&names, v->entries[i].secret.name);
	if (secret_names(&names, &e) < 0)
		progress_note(progress, e.msg);
	secrets = xalloc((names.n + 1) * sizeof(*secrets));
	/* Of two secrets with one value, the one that this run can use comes first. */
	for (size_t i = 0, ours = 0, rest = v->count; i < names.n; i++)
		secrets[find_entry(v, names.v[i]) ? ours++ : rest++] = describe_secret(v, names.v[i]);
	dotenv_clean(text, secrets, names.n, &others);
	for (size_t i = 0; i < names.n; i++) {
		free(secrets[i].name);
		secret_forget(secrets[i].value);
	}
	if (others.n)
		warn_of_keys(path, &others, progress);
}

static int check_stored(struct entry *entry, struct err *e)
{
	AUTO_SECRET struct secret stored = { 0 };
	struct stat st;

	if (!entry->path)
		return 0;
	if (stat(entry->path, &st) < 0)
		return err_msg(e, -EACCES, "secret %s has been revoked", entry->secret.name);
	if (st.st_ino == entry->stored.st_ino && st.st_size == entry->stored.st_size &&
	    timespec_ns(st.st_ctim) == timespec_ns(entry->stored.st_ctim))
		return 0;
	if (secret_load(entry->secret.name, &stored, e) < 0 || !secret_same(&stored, &entry->secret))
		return err_msg(e, -EACCES, "secret %s has been changed since this run began; start a new run",
			       entry->secret.name);
	entry->stored = st;
	return 0;
}

static bool may_reread(const struct entry *entry)
{
	return entry->secret.source != SECRET_FROM_ENV && clock_ms() >= entry->rest_until;
}

static bool is_due(const struct entry *entry)
{
	bool expired = entry->expiry && time(NULL) >= entry->expiry - EXPIRY_MARGIN;

	return (entry->suspect || entry->failed || expired) && may_reread(entry);
}

static int check_usable(struct entry *entry, struct err *e)
{
	if (check_stored(entry, e) < 0)
		return e->code;
	if (is_due(entry))
		return err_msg(e, -EAGAIN, "secret %s has to be read again", entry->secret.name);
	if (entry->failed)
		return err_msg(e, -EACCES, "secret %s has expired, and its %s gives no new value",
			       entry->secret.name, secret_source_name(entry->secret.source));
	return 0;
}

/* The bound secret whose placeholder comes first in text, and in *at where. */
static struct entry *next_placeholder(struct vault *v, const char *host, uint16_t port, const char *text,
				      const char **at)
{
	struct entry *first = NULL;

	for (struct entry *entry = v->entries; entry < v->entries + v->count; entry++) {
		const char *found = strstr(text, entry->placeholder);

		if (found && (!first || found < *at) && secret_binds(&entry->secret, host, port)) {
			first = entry;
			*at = found;
		}
	}
	return first;
}

/* Leaves text and `used` as they are unless it replaces something. */
static int swap_text(struct vault *v, const char *host, uint16_t port, struct buf *text, struct strv *used,
		     struct err *e)
{
	AUTO_BUF struct buf out = { 0 };
	AUTO_STRV struct strv names = { 0 };
	const char *rest = buf_str(text), *at = NULL;
	struct entry *entry;

	while ((entry = next_placeholder(v, host, port, rest, &at))) {
		if (check_usable(entry, e) < 0)
			return e->code;
		buf_add(&out, rest, (size_t)(at - rest));
		buf_puts(&out, present_value(entry));
		if (out.len > SWAPPED_MAX)
			return err_msg(e, -EACCES, "with its secrets, a header passes the limit of %d bytes",
				       SWAPPED_MAX);
		strv_add(&names, entry->secret.name);
		rest = at + strlen(entry->placeholder);
	}
	if (names.n == 0)
		return 0;
	buf_add(&out, rest, text->len - (size_t)(rest - text->data));
	buf_cut(text, 0);
	buf_add(text, out.data, out.len);
	for (size_t i = 0; i < names.n; i++)
		if (!strv_has(used, names.v[i]))
			strv_add(used, names.v[i]);
	return (int)names.n;
}

static int swap_basic(struct vault *v, const char *host, uint16_t port, struct buf *value, struct strv *used,
		      struct err *e)
{
	AUTO_BUF struct buf credentials = { 0 };
	size_t start = strlen("Basic ");
	int r;

	if (strncasecmp(buf_str(value), "Basic ", start) != 0)
		return 0;
	start += strspn(value->data + start, " ");
	if (!decode_base64(&credentials, value->data + start, value->len - start))
		return 0;
	r = swap_text(v, host, port, &credentials, used, e);
	if (r > 0) {
		buf_cut(value, start);
		encode_base64(value, credentials.data, credentials.len);
	}
	return r;
}

int vault_swap(struct vault *v, const char *host, uint16_t port, struct buf *value, struct strv *used,
	       struct err *e)
{
	int r;

	pthread_mutex_lock(&v->lock);
	r = swap_text(v, host, port, value, used, e);
	if (r == 0)
		r = swap_basic(v, host, port, value, used, e);
	pthread_mutex_unlock(&v->lock);
	return r;
}

bool vault_suspect(struct vault *v, const struct strv *used)
{
	bool any = false;

	pthread_mutex_lock(&v->lock);
	for (size_t i = 0; i < used->n; i++) {
		struct entry *entry = find_entry(v, used->v[i]);

		if (entry && may_reread(entry))
			any = entry->suspect = true;
	}
	pthread_mutex_unlock(&v->lock);
	return any;
}

static void refresh_entry(struct vault *v, struct entry *entry)
{
	struct err ignored;
	bool due, changed;
	char *value;

	pthread_mutex_lock(&v->lock);
	due = is_due(entry) && check_stored(entry, &ignored) == 0;
	pthread_mutex_unlock(&v->lock);
	if (!due)
		return;
	value = read_value(v, &entry->secret, &ignored);
	pthread_mutex_lock(&v->lock);
	changed = value && !text_is(value, present_value(entry));
	entry->failed = !value;
	entry->suspect = false;
	entry->rest_until = clock_ms() + (changed ? REST_MS : REST_IN_VAIN_MS);
	if (changed) {
		take_value(entry, TAKE(value));
		publish_values(v);
	}
	pthread_mutex_unlock(&v->lock);
	secret_forget(value);
}

bool vault_refresh(struct vault *v)
{
	unsigned before = v->version;

	pthread_mutex_lock(&v->refreshing);
	for (size_t i = 0; i < v->count; i++)
		refresh_entry(v, &v->entries[i]);
	pthread_mutex_unlock(&v->refreshing);
	return v->version != before;
}

struct mask *mask_new(struct vault *v)
{
	struct mask *m = xalloc(sizeof(*m));

	m->vault = v;
	return m;
}

void mask_hold_nothing(struct mask *m)
{
	m->holds_nothing = true;
}

static void mask_pass(struct mask *m, const char *data, size_t len, bool last, struct buf *out)
{
	struct vault *v = m->vault;

	if (m->version != v->version) {
		needles_drop(m->needles);
		pthread_mutex_lock(&v->lock);
		m->needles = needles_hold(v->needles);
		m->version = v->version;
		pthread_mutex_unlock(&v->lock);
	}
	if (m->needles)
		needles_blank(m->needles, &m->held, data, len, last, out);
	else if (len)
		buf_add(out, data, len);
}

void mask_feed(struct mask *m, const char *data, size_t len, struct buf *out)
{
	mask_pass(m, data, len, m->holds_nothing, out);
}

void mask_end(struct mask *m, struct buf *out)
{
	mask_pass(m, "", 0, true, out);
}

void mask_free(struct mask *m)
{
	if (!m)
		return;
	needles_drop(m->needles);
	buf_free(&m->held.bytes);
	free(m);
}
