/* kernel.h: the fields of the kernel that the programs read. libbpf finds their offsets when it loads them.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define RELOCATED __attribute__((preserve_access_index))

enum { MAY_WRITE = 2, ATTR_MODE = 1, SIGNAL_GROUP_EXIT = 4 };
enum { MODE_KIND = 0170000, MODE_REGULAR = 0100000, MODE_LINK = 0120000 };
#define MNT_NS_INTERNAL ((void *)-22L)

struct super_block {
	uint32_t s_dev;
	unsigned long s_magic;
} RELOCATED;

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	uint32_t i_generation;
} RELOCATED;

struct hlist_bl_node {
	struct hlist_bl_node **pprev;
} RELOCATED;

struct qstr {
	uint32_t hash, len;
	const unsigned char *name;
} RELOCATED;

struct dentry {
	struct hlist_bl_node d_hash;
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
} RELOCATED;

struct vfsmount {
	struct dentry *mnt_root;
	struct super_block *mnt_sb;
} RELOCATED;

struct ns_common {
	unsigned int inum;
} RELOCATED;

struct mnt_namespace {
	struct ns_common ns;
} RELOCATED;

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	struct mnt_namespace *mnt_ns;
} RELOCATED;

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
} RELOCATED;

struct file {
	struct path f_path;
} RELOCATED;

struct iattr {
	unsigned int ia_valid;
} RELOCATED;

struct mm_struct {
	unsigned long arg_start, arg_end;
} RELOCATED;

typedef struct {
	int counter;
} RELOCATED atomic_t;

struct signal_struct {
	atomic_t live;
	int group_exit_code;
	unsigned int flags;
} RELOCATED;

struct nsproxy {
	struct mnt_namespace *mnt_ns;
} RELOCATED;

struct task_struct {
	int tgid, exit_code;
	struct mm_struct *mm;
	struct signal_struct *signal;
	struct nsproxy *nsproxy;
} RELOCATED;
