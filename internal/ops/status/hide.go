package status

import (
	"reflect"
	"strings"
)

// HiddenError stands in for an error's text, which can quote a payload.
const HiddenError = "hidden: start the relay with --dashboard-password or --show-payloads"

// HideErrors returns a copy of value with HiddenError in place of the text of each error, however deep it lies.
// It goes by the names of the fields, so that it also covers a type that is added later.
func HideErrors[T any](value T) T {
	hideWithin(reflect.ValueOf(&value).Elem())
	return value
}

// WithoutErrors is HideErrors for a status, whose findings quote errors and so are worded again.
func (s Status) WithoutErrors() Status {
	s = HideErrors(s)
	s.Problems = problems(s)
	s.Notes = notes(s)
	return s
}

// holdsError reports whether a field of a struct may have the text of a handler's error.
func holdsError(owner reflect.Type, field string) bool {
	if owner == reflect.TypeFor[Stream]() && field == "Cause" {
		return false // the relay's own words for why it holds the stream
	}
	return strings.HasSuffix(field, "Error") || field == "Trouble" || field == "Cause"
}

// hideWithin changes v itself. Whatever v points to is copied first, because viewers share one status.
func hideWithin(v reflect.Value) {
	kind := v.Kind()
	switch {
	case kind == reflect.Struct:
		hideFields(v)
	case !v.CanSet() || v.IsZero(): // Neither templates nor JSON can show an unexported field.
		return
	case kind == reflect.Pointer:
		v.Set(hiddenCopy(v.Elem()).Addr())
	case kind == reflect.Interface:
		v.Set(hiddenCopy(v.Elem()))
	case kind == reflect.Slice:
		elements := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(elements, v)
		for i := range elements.Len() {
			hideWithin(elements.Index(i))
		}
		v.Set(elements)
	case kind == reflect.Map:
		entries := reflect.MakeMap(v.Type())
		for key, value := range v.Seq2() {
			entries.SetMapIndex(key, hiddenCopy(value))
		}
		v.Set(entries)
	}
}

func hideFields(v reflect.Value) {
	for i := range v.NumField() {
		field := v.Field(i)
		isText := field.Kind() == reflect.String && field.CanSet() && !field.IsZero()
		if isText && holdsError(v.Type(), v.Type().Field(i).Name) {
			field.SetString(HiddenError)
		} else {
			hideWithin(field)
		}
	}
}

func hiddenCopy(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	hideWithin(copied)
	return copied
}
