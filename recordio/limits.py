"""Sizes past which input is refused. Each is far above real use; docs/limits.md lists them."""

MAX_RECORD_BYTES = 2**29 - 1  # The framing's length field has 29 bits.
MAX_PIXELS = 2**27
MAX_BANDS = 2**12
MAX_IMAGE_BYTES = 2**31  # Decoded, with all its bands.
MAX_IMAGE_PIECES = 2**20  # Segments, chunks, tags, strips, tiles or code-blocks.
MAX_JPEG_SCANS = 1000
MAX_SCANNED_PIXELS = 2**32  # Each scan, however short, is a pass over the whole image.
MAX_METADATA_BYTES = 2**26  # Inflated, or counted once for each tag that points to them.
MAX_MSGPACK_DEPTH = 1024  # The msgpack library enforces it.
MAX_MSGPACK_ITEMS = 2**20
MAX_LIST_LINE_BYTES = 2**20
MAX_FILLER_ROWS = 2**20
MAX_MIXED_SLOTS = 2**31  # So that a slot times a count fits 64 bits.
MAX_BRACE_NAMES = 2**20
MAX_JSON_COLUMNS = 2**10

# What archives and arrays may claim.
MAX_ARCHIVE_RATIO = 2**11  # Twice what gzip and zip can reach.
MAX_SMALL_ARCHIVE_BYTES = 2**28  # What any archive may unpack to, however small it is.
MAX_TAR_HEADER_BYTES = 2**16
MAX_FILES_IN_SAMPLE = 2**14
MAX_JSON_BYTES = 2**23  # Parsed, it can take 25 times as much.
MAX_NPY_HEADER_BYTES = 10_000
MAX_NPZ_ARRAYS = 2**10
MAX_ROW_GROUP_BYTES = 2**31  # Of the columns that are not read by range, uncompressed.
MAX_FEATURES = 2**14
MAX_EXAMPLE_VALUES = 2**20
MAX_EXAMPLE_INTEGER_BYTES = 2**25  # As stored. They may grow 8 times.

# What a server allows. A batch is counted with its images in 8 bits.
MAX_SERVED_CONNECTIONS = 2**12
MAX_SERVED_HEADER_BYTES = 2**16
MAX_SERVED_REQUEST_BYTES = 2**26  # Of which all but the head is an array of weights.
MAX_SERVED_HEAD_BYTES = 2**20
MAX_SERVED_ROWS = 2**14
MAX_SERVED_BATCH_BYTES = 2**30
MAX_SERVED_SIDE = 2**13  # And any other number in a transform of images.
MAX_SERVED_KERNEL = 255
MAX_SERVED_REPEATS = 16  # Arguments that multiply a transform's work.
MAX_SERVED_TRANSFORMS = 256
MAX_SERVED_IN_RANDOM_ORDER = 8  # The size after a RandomOrder is found by trying every order.
MAX_SERVED_NESTING = 8
MAX_SERVED_PARTS = 2**14
MAX_SERVED_FILES = 2**14
MAX_SERVED_REQUESTS = 256
MAX_SERVED_MEMORY = 2**32  # For all the requests under way.
MAX_SERVED_JOB_BYTES = 2**31  # For one job's weights or open chunks.
MAX_SERVED_DATASETS = 32
# Half of the datasets that stay open, or each request for a Mix could open them all again.
MAX_SERVED_MIX_SOURCES = MAX_SERVED_DATASETS // 2
MAX_SERVED_BUCKETS = 256
MAX_SERVED_JOBS = 1024
MAX_SERVED_CACHE_BYTES = 2**32  # For all that jobs keep between requests.
