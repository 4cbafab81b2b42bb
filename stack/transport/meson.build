checked_sources += files('ack.c', 'burst.c', 'completer.c', 'cq.c', 'dcqcn.c', 'destination.c', 'explain.c',
                         'express_receive.c', 'express_send.c', 'lateness.c', 'migration.c', 'overload.c', 'qp.c',
                         'receive_queue.c', 'recovery.c', 'reorder.c', 'requester.c', 'resources.c',
                         'responder.c', 'round_trip.c', 'scheduler.c', 'selective.c',
                         'send_queue.c', 'shown_ack.c', 'silence.c', 'single_copy.c', 'srq.c', 'state.c',
                         'transport.c', 'urgency.c', 'window.c', 'work.c', 'zero_copy.c')
