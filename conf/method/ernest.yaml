# Ernest's formula in the processor count p: a + b/p + c ln p + d p.
name: ernest
