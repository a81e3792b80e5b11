#include "sandbox/init_blob.h"

__asm__(".pushsection .rodata\n"
	".global init_blob, init_blob_end\n"
	".hidden init_blob, init_blob_end\n"
	"init_blob:\n"
	".incbin \"" WKS_INIT_PATH "\"\n"
	"init_blob_end:\n"
	".popsection\n");
