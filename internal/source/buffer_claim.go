package source

// BufferClaim is a [Claim] whose records point into a larger buffer, which their feed
// counts until they are settled.
type BufferClaim interface {
	Claim

	// RetainBuffer is for an unsettled record that will stay in use after its settlement.
	// The feed counts the buffer until release is called, once. Neither function blocks.
	RetainBuffer() (release func())
}
