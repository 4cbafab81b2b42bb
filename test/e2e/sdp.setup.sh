# shellcheck shell=bash
# SPDX-License-Identifier: BSD-3-Clause
# Debian's Node.js is too old to change its epoll sets through io_uring.
install_from_conda node 'nodejs>=24'
