// Package spelling compares names, for the errors that suggest the correction of a typo.
package spelling

// ComputeEditDistance returns how many insertions, deletions, substitutions and
// transpositions of adjacent bytes turn a into b.
func ComputeEditDistance(a, b string) int {
	distances := make([][]int, len(a)+1) // distances[i][j] is that of a[:i] and b[:j]
	for i := range distances {
		distances[i] = make([]int, len(b)+1)
		for j := range distances[i] {
			switch {
			case i == 0 || j == 0:
				distances[i][j] = i + j
			case a[i-1] == b[j-1]:
				distances[i][j] = distances[i-1][j-1]
			default:
				distances[i][j] = 1 + min(distances[i-1][j], distances[i][j-1], distances[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					distances[i][j] = min(distances[i][j], 1+distances[i-2][j-2])
				}
			}
		}
	}
	return distances[len(a)][len(b)]
}
