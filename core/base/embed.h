/* embed.h: files that are built into the program. Paths start at the top of the source tree. */
#pragma once

/* Defines `name`, the file's bytes and then a NUL, and `name`_end, which points at that NUL. */
#define EMBED(name, path) \
	__asm__(".pushsection .rodata\n" \
		".balign 16\n" \
		".globl " #name ", " #name "_end\n" \
		".hidden " #name ", " #name "_end\n" #name ": .incbin \"" path "\"\n" #name \
		"_end: .byte 0\n" \
		".popsection\n"); \
	extern const char name[], name##_end[] /* NOLINT(bugprone-macro-parentheses): a declarator */
