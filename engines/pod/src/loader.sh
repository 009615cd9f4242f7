# Unpacks an image's layers from the store into the directory $0, and then runs its arguments.
#
# It needs only what the base images of Debian and Ubuntu hold. Those have no curl, and an old curl
# cannot sign, so the script signs its own requests. Only built-in commands and pipes see the keys.
# Comments and indentation are removed, and the tests name the sequences that must not appear.
fail() {
  words="kale-rs cannot load the program: $*"
  echo "$words" >&2
  [ ! -w /dev/termination-log ] || echo "$words" >/dev/termination-log
  exit "${failure:-1}"
}
has() { command -v "$1" >/dev/null; }
lacks() { fail "the pod's image has no $*; choose an image that has, or set \`registry\`"; }
sum() { sha256sum | { read -r digest _; echo "$digest"; }; }

# Writes $3 bytes: those of the hexadecimal $1 and then zeros, each XORed with $2.
bytes() {
  hex=$1 left=$3
  while [ "$left" -gt 0 ]; do
    byte=${hex%"${hex#??}"} hex=${hex#??} left=$((left - 1))
    byte=$((0x${byte:-0} ^ $2))
    printf "\\$((byte / 64))$((byte / 8 % 8))$((byte % 8))"
  done
}
hmac() {
  inner=$({ bytes "$1" 54 64; printf %b "$2"; } | sum)
  { bytes "$1" 92 64; bytes "$inner" 0 32; } | sum
}
# A secret that was made with `echo` ends in a line break.
trim() { printf %s "$1" | tr -d ' \r\n'; }

# Writes the headers of a request for the layer $1, in the format $2. This is AWS Signature V4.
headers() {
  now=$(date -u +%Y%m%dT%H%M%SZ) signed='host;x-amz-content-sha256;x-amz-date'
  scope="${now%T*} ${KALE_S3_REGION:-us-east-1} s3 aws4_request"
  key=$(trim "AWS4$KALE_S3_SECRET_ACCESS_KEY" | od -An -v -tx1 | tr -d ' \n')
  [ ${#key} -le 128 ] || key=$(trim "AWS4$KALE_S3_SECRET_ACCESS_KEY" | sum)
  for part in $scope; do key=$(hmac "$key" "$part"); done
  scope=$(echo "$scope" | tr ' ' /)
  set -- "$1" "$2" "host:$host" x-amz-content-sha256:UNSIGNED-PAYLOAD "x-amz-date:$now"
  request=$(printf 'GET\n%s\n\n%s\n%s\n%s\n\n%s\nUNSIGNED-PAYLOAD' "$path/$1" "$3" "$4" "$5" "$signed" | sum)
  signature=$(hmac "$key" "AWS4-HMAC-SHA256\n$now\n$scope\n$request")
  credential=$(trim "$KALE_S3_ACCESS_KEY_ID")/$scope
  printf "$2" "$3" "$4" "$5" \
    "authorization:AWS4-HMAC-SHA256 Credential=$credential, SignedHeaders=$signed, Signature=$signature"
}

connect_http() {
  timeout 1800 bash -c 'exec 3<>"/dev/tcp/$1/$2" && cat >&3 && cat <&3' bash "$name" "${port:-80}"
}
connect_https() {
  case $name in *[!0-9.]*) check=-verify_hostname ;; *) check=-verify_ip ;; esac
  timeout 1800 openssl s_client -quiet -verify_quiet -verify_return_error $check "$name" \
    -servername "$name" -connect "$name:${port:-443}" ${KALE_LAYERS_CA:+-CAfile .ca}
}

# Downloads the layer $1 to .part, and writes the HTTP status.
download() {
  if has curl; then
    headers "$1" 'header = "%s"\n' | curl -q -sS -K - -o .part -w '%{http_code}' --connect-timeout 10 \
      --speed-limit 1 --speed-time 60 ${KALE_LAYERS_CA:+--cacert .ca} "$KALE_LAYERS_URL/$1"
  else
    { printf 'GET %s HTTP/1.1\r\n' "$path/$1"; headers "$1" '%s\r\n'; printf 'connection:close\r\n\r\n'; } |
      "connect_$scheme" | {
      read -r _ answer _
      while read -r line && [ ${#line} -gt 1 ]; do :; done
      cat >.part && echo "$answer"
    }
  fi 2>.error
}

# Leaves the verified layer $1 in .part. An unreachable server is tried for two minutes.
fetch() {
  layer=$KALE_LAYERS_URL/$1 found=
  for pause in 1 2 4 8 15 30 60 0; do
    : >.part
    status=$(download "$1") earlier=$found
    said=$(tr '\n' ' ' <.error)
    case $status in
      200)
        found=$(sum <.part)
        [ "$found" != "$1" ] || return 0
        [ -n "$said" ] || [ "$found" != "$earlier" ] ||
          fail "$layer is damaged; run the notebook again, and if that does not replace the layer, delete it" ;;
      404) fail "$layer does not exist; run or compile the notebook again" ;;
      408 | 429) ;;
      [34]??)
        # Only the code is shown, since a reply may repeat the key's id.
        code=$(tr -d '\n' <.part)
        case $code in *'<Code>'*) code=${code#*<Code>} code=${code%%<*} ;; *) code=$status ;; esac
        fail "the store refuses $layer ($code); check the keys in \`s3_secret\`, \`s3_region\`, and that the layer exists" ;;
    esac
    case $said in *certificate*) fail "$host is not trusted: $said; set \`s3_ca\` to its CA's PEM file" ;; esac
    sleep $pause
  done
  # After this exit code, Kubernetes restarts a controller.
  failure=2
  fail "$layer cannot be fetched: ${said:-status $status}; check \`s3_pod_endpoint\`, and the node's free space"
}

load() {
  for tool in cat date gzip mkdir mv od rm sha256sum sleep tar tr; do has $tool || lacks $tool; done
  scheme=${KALE_LAYERS_URL%%:*} path=${KALE_LAYERS_URL#*://}
  host=${path%%/*} path=/${path#*/}
  case $host in *:*[0-9]) name=${host%:*} port=${host##*:} ;; *) name=$host port= ;; esac
  case $scheme in http) other=bash ;; *) other=openssl ;; esac
  has curl || { has $other && has timeout; } || lacks "curl, nor $other and timeout"
  printf '%s\n' "$KALE_LAYERS_CA" >.ca
  fetch "$KALE_LAYERS"
  mv .part .index
  {
    read -r _
    while read -r each; do
      fetch "$each" </dev/null
      said=$(tar -xozf .part 2>&1) || fail "a layer cannot be unpacked: $(echo "$said" | tr '\n' ' ')"
    done
  } <.index
  rm .part .error
  mv .index .loaded
}

cd "$0" || exit
# As a container's first process, the shell would ignore the signal.
trap 'exit 143' TERM
# In a subshell, so that no variable of the script replaces one of the container's.
[ -e .loaded ] || { load & wait $! || exit; }
# A restarted container gets an empty working directory, unless a volume may be mounted there.
case $(cat /proc/self/mountinfo) in '' | *" $0/work"*) ;; *) rm -rf work ;; esac
mkdir -p work
read -r KALE_BASE_IMAGE <.loaded
export KALE_BASE_IMAGE
[ -w "$HOME" ] || export HOME=/tmp
cd work && exec "$@"
