<?php

namespace Shop;

use Symfony\Component\Mime\Address;
use Symfony\Component\Mime\Email;

final class Statement
{
    public static function send(int $id): void
    {
        $entities = Services::entities();
        $customer = $entities->find(Customer::class, $id);
        $purchases = $entities
            ->createQuery('SELECT p FROM Shop\Purchase p WHERE p.customer = :id ORDER BY p.day')
            ->setParameter('id', $id)
            ->getResult();
        $html = Services::twig()->render('statement.html.twig', compact('customer', 'purchases'));
        $email = (new Email())
            ->from('shop@example.com')
            ->to(new Address($customer->email, $customer->name))
            ->subject('Your statement')
            ->html($html);
        Services::mailer()->send($email);
        $email->toString();  // a real transport would encode it
        $entities->clear();  // so that a reused child reads its rows again
    }
}
