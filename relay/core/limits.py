"""The fixed limits. docs/security.md lists them."""

MIB = 2**20

REQUEST_BYTES = 64 * MIB
UPLOAD_BYTES = 2048 * MIB
SPOOLED_BYTES = 2 * UPLOAD_BYTES  # over all of a worker's uploads
FRAME_BYTES = 32 * MIB
HELD_BYTES = 64 * MIB
ERROR_BODY_BYTES = 4 * MIB
RESUMABLE_BYTES = 4 * MIB
MESSAGE_CHARS = 512
CODE_CHARS = 128
