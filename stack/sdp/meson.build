stack_sources += files('chunk.c', 'detour.c', 'hub.c', 'input.c', 'knock.c', 'ledger.c', 'meeting.c',
                       'near.c', 'output.c', 'parking.c', 'ports.c', 'stream.c', 'sweep.c', 'tcp.c', 'tenure.c',
                       'turns.c', 'unseen.c', 'vouching.c', 'wire.c')
