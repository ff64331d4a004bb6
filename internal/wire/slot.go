package wire

import (
	"strconv"
	"strings"
)

// hashed returns the part of a key that Redis Cluster hashes: what is in its first braces, or else all of it.
func hashed(key string) string {
	_, afterBrace, opened := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(afterBrace, "}")
	if opened && closed && tag != "" {
		return tag
	}
	return key
}

// slotTag returns text that, in braces, puts another key in the same slot as this one.
func slotTag(key string) string {
	tag := hashed(key)
	if !strings.Contains(tag, "}") {
		return tag
	}
	// A tag cannot contain "}", so look for a number that hashes to the same slot. Each slot has one below 110,000.
	wanted := slot(key)
	for n := 0; ; n++ {
		candidate := strconv.Itoa(n)
		if slot(candidate) == wanted {
			return candidate
		}
	}
}

// slot returns a key's Cluster slot: the CRC-16 (XMODEM) of its hashed part, modulo the number of slots.
func slot(key string) uint16 {
	const polynomial = 0x1021
	const slots = 16384
	var crc uint16
	for _, b := range []byte(hashed(key)) {
		crc ^= uint16(b) << 8
		for range 8 {
			topBit := crc >> 15
			crc <<= 1
			crc ^= topBit * polynomial
		}
	}
	return crc % slots
}
