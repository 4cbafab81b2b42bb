abi_sources += files('address.c', 'batch.c', 'checking.c',
                     'channels.c', 'cq.c', 'device.c', 'domains.c',
                     'event_queue.c', 'events.c', 'kernel.c', 'names.c', 'polling.c', 'qp.c',
                     'query.c', 'regions.c', 'registry.c', 'srq.c', 'unsupported.c', 'windows.c',
                     'xrc.c')

abi_link_args += '-Wl,--version-script=' + meson.current_source_dir() / 'versions.map'
abi_link_depends += files('versions.map')
