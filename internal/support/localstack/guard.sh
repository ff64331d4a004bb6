# Cleans up after a server once standard input has ended. See guard.go.
signal=$1    # ends the server at once
pid_file=$2  # unless empty, a file that the server removes when it has ended
folder=$3    # unless empty, is deleted

server=
while read -r news pid; do
    if [ "$news" = started ]; then
        server=$pid
    elif [ "$pid" = "$server" ]; then
        server=
    fi
done

if [ -n "$server" ]; then
    kill "-$signal" "$server"
    kill -CONT "$server"
    waits=0
    while [ -e "$pid_file" ] && [ "$waits" -lt 60 ]; do
        sleep 0.05
        waits=$((waits + 1))
    done
fi
if [ -n "$folder" ]; then
    rm -rf "$folder"
fi
