package registry

import "testing"

// FuzzParseProtoFile checks that no schema causes a panic. Schemas are parsed in
// the cache's goroutine, where a panic would end the process.
func FuzzParseProtoFile(f *testing.F) {
	f.Add(`syntax = "proto3"; package a.b; import public "c.proto"; /* d */ option (e).f = { g: [1, -2.5e3, "\x00"] <h: i> };
		message Order { map<string, Line> lines = 1 [json_name = 'l']; oneof kind { int32 j = 2; } reserved 3 to max, 4; message Line {} }`)
	f.Add(`edition = "2024"; export enum E { A = 0; reserved B; } extend X { optional group G = 1 { extensions 2; } } // end
		service S { rpc M(stream .a.B) returns (C) { option x = inf; } }`)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parseProtoFile(text)
		if err != nil {
			return
		}
		findPackage(file)
		if indexes, err := findMessageIndexes(file, "Order.Line"); err == nil && len(indexes) != 2 {
			t.Errorf("indexes are %v, expected two", indexes)
		}
	})
}
