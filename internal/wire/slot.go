package wire

import (
	"strconv"
	"strings"
)

// hashed returns the part of a key that Redis Cluster hashes.
func hashed(key string) string {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			return tag
		}
	}
	return key
}

// slotTag returns text that, in braces, puts a key in the same slot as this one.
func slotTag(key string) string {
	tag := hashed(key)
	if !strings.Contains(tag, "}") {
		return tag
	}
	// No braces can hold a "}". Some number below 110,000 hashes to each slot.
	for n, want := 0, slot(key); ; n++ {
		if tag := strconv.Itoa(n); slot(tag) == want {
			return tag
		}
	}
}

// slot is the CRC-16 (XMODEM) of the hashed part, modulo 16,384.
func slot(key string) uint16 {
	var crc uint16
	for _, b := range []byte(hashed(key)) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ (crc>>15)*0x1021
		}
	}
	return crc % 16384
}
