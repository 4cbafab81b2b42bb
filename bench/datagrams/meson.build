executable('datagrams', 'datagrams.c', dependencies: stack)
