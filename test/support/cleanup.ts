const chores = []

/** Runs when the current test file ends, in the reverse order of these calls. */
export const afterThisFile = (chore) => chores.push(chore)

export async function cleanUp() {
  for (const chore of chores.splice(0).reverse()) await chore()
}
