checked_sources += files('ack.c', 'completer.c', 'congestion.c', 'cq.c', 'explain.c',
                         'express_receive.c', 'express_send.c', 'qp.c', 'receive_queue.c',
                         'recovery.c', 'reorder.c', 'requester.c', 'resources.c', 'responder.c',
                         'scheduler.c', 'selective.c', 'send_queue.c', 'srq.c', 'state.c',
                         'transport.c', 'work.c', 'zero_copy.c')
