<?php

namespace App;

use Illuminate\Mail\Mailable;
use Illuminate\Support\Facades\Mail;

class Statement extends Mailable
{
    public function __construct(public Customer $customer)
    {
    }

    public static function sendTo(int $id): void
    {
        $customer = Customer::with('purchases')->findOrFail($id);
        Mail::to($customer)->send(new self($customer))->toString();  // a real transport would encode it
        Mail::getSymfonyTransport()->flush();  // or a reused child would keep every mail
    }

    public function build(): self
    {
        return $this->subject('Your statement')->view('statement');
    }
}
