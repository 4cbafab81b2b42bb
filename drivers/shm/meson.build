checked_sources += files('receiver.c', 'ring.c', 'sender.c')
