import { Proposal } from '../../contracts/proposals/proposal.ts'
import { readJsonFile } from '../files.ts'

export const readProposal = (file: string): Promise<Proposal> => readJsonFile(Proposal, file)
