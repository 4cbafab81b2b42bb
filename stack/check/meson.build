# These need the wrappers of free() and munmap(), which only liburoce has.
abi_sources += files('buffers.c', 'checksum.c', 'finding.c', 'lifetimes.c', 'queues.c',
                     'receives.c', 'regions.c', 'sends.c', 'trace.c')
symbols_sources = files('symbols.c')
