# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Installing and building, for the scripts that test, measure and package. Source it from the top folder.

export UROCE_BUILD=${UROCE_BUILD:-$PWD/build}
APT_GET=(apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300)

# Packages and network namespaces need root.
as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo --preserve-env=UROCE_BUILD,UROCE_PACKAGE "$@"
	fi
}

# Installs whichever packages of the given lists, one name a line, are missing.
install_packages() {
	local missing
	mapfile -t missing < <(comm -23 <(sed '/^#/d; /^$/d' "$@" | sort -u) \
		<(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u))
	((${#missing[@]})) || return 0
	echo "Installing ${missing[*]}" >&2
	# A source that we do not need may fail.
	as_root "${APT_GET[@]}" update >&2 || true
	as_root env DEBIAN_FRONTEND=noninteractive \
		"${APT_GET[@]}" install --no-install-recommends "${missing[@]}" >/dev/null
}

# Debian has no client for conda-forge, so this takes micromamba from its makers.
install_micromamba() {
	local program=$UROCE_BUILD/conda/bin/micromamba platform
	local releases=https://github.com/mamba-org/micromamba-releases/releases/latest/download
	PATH=$PATH:${program%/*}
	command -v micromamba >/dev/null && return
	platform=linux-$(uname -m)
	install_packages <(printf '%s\n' ca-certificates curl) || return
	echo "Installing $program" >&2
	curl --fail --silent --show-error --location --proto =https --create-dirs \
		--output "$program.part" "$releases/micromamba-${platform/x86_/}" &&
		chmod +x "$program.part" && mv "$program.part" "$program" && return
	echo "micromamba could not be downloaded: put it on PATH, and run this again" >&2
	return 1
}

# install_from_conda NAME PACKAGE...: makes $UROCE_BUILD/conda/NAME, for what Debian lacks.
install_from_conda() {
	local folder=$UROCE_BUILD/conda/$1
	shift
	[[ -e $folder/installed && $(<"$folder/installed") == "$*" ]] && return
	install_micromamba || return
	echo "Installing $* from conda-forge" >&2
	rm -rf "$folder"
	micromamba create --yes --quiet --prefix "$folder" --override-channels -c conda-forge "$@" >&2 &&
		echo "$*" >"$folder/installed"
}

# install_peers KIND: all that the tests in test/KIND run. One that fails does not stop the others.
install_peers() {
	local script status=0
	install_packages test/packages/*.txt || return
	for script in test/"$1"/*.setup.sh; do
		# shellcheck source=/dev/null
		source "$script" || status=1
	done
	return $status
}

# build FOLDER [MESON OPTION...]
build() {
	local folder=$1
	shift
	if [[ ! -e $folder/build.ninja ]]; then
		mkdir -p "$folder"
		meson setup "$folder" "$@" >"$folder/setup.log" || {
			cat "$folder/setup.log" >&2
			return 1
		}
	elif (($#)); then
		meson configure "$folder" "$@" >/dev/null
	fi
	echo "Building in $folder" >&2
	ninja -C "$folder" -j "$(nproc)" --quiet >&2
}
