# Ubuntu's versions of what the package depends on. The build fails if the package needs anything else, or newer.
# They are from published package lists of Ubuntu images, without the part that updates change.
"22.04":
  ca-certificates: "0" # any
  libbz2-1.0: "1.0.8"
  libc6: "2.35"
  libcrypt1: "1:4.4.27"
  libexpat1: "2.4.7"
  libffi8: "3.4.2"
  libgcc-s1: "12"
  liblzma5: "5.2.5"
  libncursesw6: "6.3"
  libreadline8: "8.1.2"
  libsqlite3-0: "3.37.2"
  libssl3: "3.0.2"
  libstdc++6: "12"
  libtinfo6: "6.3"
  libuuid1: "2.37.2"
  systemd: "249"
  zlib1g: "1:1.2.11"
"24.04":
  ca-certificates: "0" # any
  libbz2-1.0: "1.0.8"
  libc6: "2.39"
  libcrypt1: "1:4.4.36"
  libexpat1: "2.6.1"
  libffi8: "3.4.6"
  libgcc-s1: "14"
  liblzma5: "5.4.5"
  libncursesw6: "6.4"
  libreadline8: "8.2" # provided by libreadline8t64, as on Debian 13
  libsqlite3-0: "3.45.1"
  libssl3: "3.0.13" # provided by libssl3t64, as on Debian 13
  libstdc++6: "14"
  libtinfo6: "6.4"
  libuuid1: "2.39.3"
  systemd: "255"
  zlib1g: "1:1.3"
