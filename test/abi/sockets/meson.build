executable('handlers', 'handlers.c', dependencies: dependency('threads'))
executable('endings', 'endings.c', dependencies: dependency('libibverbs'))
executable('interruptions', 'interruptions.c', dependencies: dependency('threads'))
