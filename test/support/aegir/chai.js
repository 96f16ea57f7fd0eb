import chai from 'chai'
import chaiAsPromised from 'chai-as-promised'
import dirtyChai from 'dirty-chai'

export const { expect } = chai
const { use } = chai

use(chaiAsPromised)
use(dirtyChai)
use(({ Assertion }) => {
  Assertion.addMethod('equalBytes', function (expected) {
    this.assert(Buffer.compare(this._obj, expected) === 0, 'expected the same bytes', 'expected other bytes')
  })
})
