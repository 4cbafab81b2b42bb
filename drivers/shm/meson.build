checked_sources += files('fetcher.c', 'receiver.c', 'referred.c', 'ring.c', 'sender.c')
